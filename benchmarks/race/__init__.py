"""The time to reach a return and hold it: dpgjax beside tuned peers."""
