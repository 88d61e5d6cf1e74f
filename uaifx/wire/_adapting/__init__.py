"""What a provider is: how a request is lowered, and a reply decoded. No I/O."""
