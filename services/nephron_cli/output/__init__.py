"""What the commands show in a terminal and write to files."""
