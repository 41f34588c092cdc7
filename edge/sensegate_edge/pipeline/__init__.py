"""The stages that a message passes: interpret, timing, score, alerts, release and delivery."""
