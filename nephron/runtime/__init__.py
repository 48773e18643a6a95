"""What any Nephron process may need: settings, logs, secrets, files, threads and Stan."""
