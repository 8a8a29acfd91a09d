"""Our own boto3 clients, their credentials, and the few reaches into botocore's insides."""
