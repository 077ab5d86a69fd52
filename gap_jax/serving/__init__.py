"""The policy server: openpi's websocket protocol, and what stands between a client and the policy."""
