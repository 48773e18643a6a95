"""The gateway: `grpc` receives calls, `core` answers them, and `admission` guards and records."""
