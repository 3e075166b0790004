"""Trees, spaces, transitions and the paper's update rules."""
