"""Every use of what Flower does not publish. tests/federation/flower/ holds each assumption to a test."""
