"""What to tell the caller to do about an error from AWS."""

import re

from ..._aws.clients import code_of, has_stale_credentials

_BEDROCK_OPERATIONS = ("Converse", "ConverseStream", None)  # None: the error came before any call.
DAILY = r"per[ _-]?day|(?<![\w/-])daily(?![\w-])"  # The word must not be part of a name, such as a profile's.
_NO_CREDENTIALS = r"^(\w*credential|unrecognizedclient|invalidclienttoken|invalidaccesskey|profilenotfound)"

# In each table, the first pattern that is found in the error's code and words wins.
_ANY_SERVICE = {
    "^noregion": "Set AWS_REGION, for example to us-east-1, or pass region=...",
    "^accessdenied.*(bearer token|api key)": (
        "The Bedrock API key has expired or is not valid. Put a new one in AWS_BEARER_TOKEN_BEDROCK, or unset that."
    ),
    "^(expiredtoken|tokenre|ssotoken|unauthorizedsso)|token included in the request is expired|are still expired": (
        "Your AWS credentials have expired. Sign in again (`aws sso login`), or replace the keys."
    ),
    _NO_CREDENTIALS: "Set up AWS credentials: run `aws configure`, or set AWS_PROFILE.",
}
_BEDROCK = {
    "on-demand throughput": "Use the model's inference profile: put 'us.', 'eu.' or your own geography before its id.",
    "use case details": (
        "Anthropic's models need a use-case form, once for each account. Submit it from the model's page in the "
        "Bedrock console, and try again in 15 minutes."
    ),
    "aws-marketplace|aws marketplace": (
        "An account's first call subscribes it to the model. Make that call with a role that is allowed "
        "aws-marketplace:Subscribe, aws-marketplace:Unsubscribe and aws-marketplace:ViewSubscriptions."
    ),
    "data retention": "This model needs another data retention mode on the account. Set that, or name another model.",
    "operation not allowed": "AWS has blocked this account's use of the model. Ask AWS Support to lift the block.",
    "available for this account": "AWS has not opened this model to the account. Name another with model=...",
    "bedrock:applyguardrail": "With guardrailConfig, IAM must also allow bedrock:ApplyGuardrail on the guardrail.",
    "service tier is not supported": "This model has no such tier. Leave serviceTier out, or choose another model.",
    "model identifier is invalid|^resourcenotfound": "Check the model id, and that this region offers it.",
    "^accessdenied": (
        "Check that this account has access to the model in this region, and that IAM allows bedrock:InvokeModel "
        "and bedrock:InvokeModelWithResponseStream on the inference profile, its models and the project."
    ),
    f"^(throttling|servicequota|toomanyrequests|429).*({DAILY})": (
        "The account's daily quota for this model is used up, and a short wait will not help. Use another model or "
        "region as a fallback, or ask for more in Service Quotas. A new account's quota can be zero."
    ),
    "^throttling": "The account's quota is used up. Lower max_tokens or the concurrency, or add a fallback.",
    "invalid sequence as part of tooluse": "Nova does this if max_tokens cuts a call, or a tool's name has a '-'.",
    "no attribute 'converse": "The client must be for 'bedrock-runtime', from a recent boto3: pip install -U boto3.",
    "unknown parameter": "If it is spelt right, boto3 is too old: pip install -U boto3.",
}
_OTHER_SERVICES = {
    "^accessdenied": "Check that IAM allows {operation} on this resource.",
    "^(resourcenotfound|nosuchbucket)|nonexistentqueue|queuedoesnotexist": (
        "What {operation} was called on does not exist. Check its name, the region and the account."
    ),
    "^(throttling|provisionedthroughput|slowdown)": "{operation} is throttled. Raise its capacity, or send less.",
}


def advise(error: BaseException) -> None:
    """Add a note that says what to do, where that is known."""
    operation = getattr(error, "operation_name", None)
    table = _ANY_SERVICE | (_BEDROCK if operation in _BEDROCK_OPERATIONS else _OTHER_SERVICES)
    words = f"{code_of(error).lower()} {words_of(error)}"
    if not (found := next((pattern for pattern in table if re.search(pattern, words)), None)):
        return
    advice = table[found].format(operation=operation)
    if found == _NO_CREDENTIALS and operation in _BEDROCK_OPERATIONS and has_stale_credentials(error):
        advice += " Bedrock also takes an API key, in AWS_BEARER_TOKEN_BEDROCK."
    if advice not in getattr(error, "__notes__", ()):
        error.add_note(advice)


def words_of(error: BaseException) -> str:
    """An error's message in lower case, without the ARNs that it quotes: a role may be named anything."""
    response = getattr(error, "response", None)
    message = response.get("Error", {}).get("Message") if isinstance(response, dict) else None
    return re.sub(r"arn:\S+", "", str(message or error).lower())
