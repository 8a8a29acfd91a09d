import runpy
from datetime import date
from decimal import Decimal

import boto3
from moto import mock_aws

from converse_loop.testing import call, offline
from tests.helpers import ROOT, results, said


def test_the_lesson(local_bedrock, capsys):
    local_bedrock.respond(offline)
    runpy.run_path(str(ROOT / "samples" / "lesson.py"))
    assert capsys.readouterr().out.count(str(date.today().year)) == 2


def test_the_inventory_assistant(local_bedrock):
    local_bedrock.script(
        [call("get_product", sku="A-100"), call("get_product", sku="Z"), call("list_low_stock")], "Done."
    )
    with mock_aws():
        table = boto3.resource("dynamodb").create_table(
            TableName="inventory",
            KeySchema=[{"AttributeName": "sku", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "sku", "AttributeType": "S"}],
            BillingMode="PAY_PER_REQUEST",
        )
        table.put_item(Item={"sku": "A-100", "price": Decimal("2.5"), "stock": 9})
        table.put_item(Item={"sku": "B-200", "stock": 1})

        result = runpy.run_path(str(ROOT / "samples" / "inventory.py"))["loop"].run("What is running low?")

    assert [said(answer) for answer in results(result.messages[2])] == [
        '{"sku":"A-100","price":2.5,"stock":9}',
        "There is no product Z.",
        '[{"sku":"B-200","stock":1}]',
    ]
