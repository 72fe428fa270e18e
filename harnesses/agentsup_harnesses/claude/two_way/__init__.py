"""`--input-format stream-json`, as Anthropic's SDKs speak it: one session for the client, however many processes."""
