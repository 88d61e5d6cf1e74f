"""The standard streams and the person behind them: output, input, questions and signals."""
