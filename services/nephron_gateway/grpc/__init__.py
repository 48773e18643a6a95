"""The gRPC adapter: hands each message to the core, and sends back its answer."""
