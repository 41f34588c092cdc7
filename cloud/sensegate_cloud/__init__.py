"""The cloud: enrolment, stored readings and federated training."""
