"""The one test engine: it runs a scenario on the mock clock, and holds its runs to the promises.

`check_cancel_anywhere`, the laws and `simulate` differ only in what they make go wrong, and when.
Each says so through its `Referee` and its model.
"""
