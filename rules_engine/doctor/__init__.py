"""Checks of a whole set-up. They send no job and no event, and make no queue that outlasts them."""
