"""What the options name: the model, tools and services. All is checked before any is opened."""
