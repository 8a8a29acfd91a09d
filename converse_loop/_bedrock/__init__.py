"""The Bedrock wire: from a history to a request that this model accepts, and from the response to a reply."""
