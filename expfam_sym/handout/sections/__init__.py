"""What each section of a handout shows. The sentences are in `templates/handout/wording/`."""
