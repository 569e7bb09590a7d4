"""The questions that courses ask about a family. Each answer is confirmed by an exact identity, or `Undecided`."""
