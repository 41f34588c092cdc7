"""What the agent and the cloud share that is not a model, such as files, MQTT and alerts."""
