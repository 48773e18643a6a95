"""What a client and the gateway must agree on: messages, descriptions and TLS."""
