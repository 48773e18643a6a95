"""The paper's experiments. Serving and training load none of this."""
