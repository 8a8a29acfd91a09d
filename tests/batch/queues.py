"""An SQS queue on moto's server, and the part that Lambda plays between it and a function."""

import importlib.util
import json
import os

import boto3
import pytest

from converse_loop.sessions import DynamoDBSessions

MAX_RECEIVES = 3
needs_lambda = pytest.mark.skipif(
    os.name != "posix" or not importlib.util.find_spec("awslambdaric"), reason="needs awslambdaric and POSIX signals"
)


class Queue:
    """A queue with its dead-letter queue, and the table `sessions`."""

    def __init__(self):
        DynamoDBSessions("sessions").create_table()
        self.sqs = boto3.client("sqs")
        self.dead_url = self.sqs.create_queue(QueueName="dead")["QueueUrl"]
        arn = self.sqs.get_queue_attributes(QueueUrl=self.dead_url, AttributeNames=["All"])["Attributes"]["QueueArn"]
        redrive = json.dumps({"deadLetterTargetArn": arn, "maxReceiveCount": MAX_RECEIVES})
        attributes = {"RedrivePolicy": redrive, "VisibilityTimeout": "600"}
        self.url = self.sqs.create_queue(QueueName="rows", Attributes=attributes)["QueueUrl"]

    def receive(self, url=None):
        """Every visible message, as the record of a Lambda event."""
        records = []
        while messages := self.sqs.receive_message(QueueUrl=url or self.url, MaxNumberOfMessages=10).get("Messages"):
            records += [
                {
                    "eventSource": "aws:sqs",
                    "messageId": message["MessageId"],
                    "receiptHandle": message["ReceiptHandle"],
                    "body": message["Body"],
                }
                for message in messages
            ]
        return records

    def deliver(self, invoke, records):
        """Delete the records that succeeded, and make the others visible again. Returns the ids of those."""
        failed = {record["messageId"] for record in records}
        try:
            failed = {item["itemIdentifier"] for item in invoke({"Records": records})["batchItemFailures"]}
        finally:
            for record in records:
                message = {"QueueUrl": self.url, "ReceiptHandle": record["receiptHandle"]}
                if record["messageId"] in failed:
                    self.sqs.change_message_visibility(**message, VisibilityTimeout=0)
                else:
                    self.sqs.delete_message(**message)
        return failed

    def let_leases_run_out(self):
        """As a visibility timeout does, before a killed worker's messages come again."""
        table = boto3.resource("dynamodb").Table("sessions")
        for item in table.scan()["Items"]:
            if "held_until" in item:
                table.put_item(Item=item | {"held_until": 0})

    def drain(self, invoke):
        while records := self.receive():
            self.deliver(invoke, records)
