"""A saved conversation as runs, turns and calls with their times, in text or on a page."""
