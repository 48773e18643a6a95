"""Who may call and how much, and the audit log of every call."""
