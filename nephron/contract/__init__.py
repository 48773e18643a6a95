"""What a plugin declares and receives. Plugins import these names from `nephron`."""
