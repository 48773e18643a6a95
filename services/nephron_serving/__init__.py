"""What Nephron's servers share: gRPC, TLS, ports, threads and monitoring."""
