AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: Runs the rows of a converse-loop batch from an SQS queue.

Parameters:
  Geography:
    Type: String
    Default: us
    Description: The prefix of the inference profile, which must suit the stack's region, such as us or eu.
  Model:
    Type: String
    Default: anthropic.claude-sonnet-5-5
    Description: The foundation model's id, with no prefix.
  Workers:
    Type: Number
    Default: 5
    MinValue: 2
    MaxValue: 1000
    Description: The most invocations at one time. Each runs up to 10 rows at once.

Resources:
  Rows:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 1800  # Six times the function's timeout, as Lambda advises.
      MessageRetentionPeriod: 604800
      SqsManagedSseEnabled: true
      RedrivePolicy:
        deadLetterTargetArn: !GetAtt DeadRows.Arn
        maxReceiveCount: 5

  DeadRows:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600  # Counted from when the row was first sent.
      SqsManagedSseEnabled: true

  Sessions:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}

  Logs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 30

  # The role that SAM would generate may read and delete from every queue in the account.
  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: lambda.amazonaws.com}
            Action: sts:AssumeRole
      Policies:
        - PolicyName: worker
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [bedrock:InvokeModel, bedrock:InvokeModelWithResponseStream]
                Resource:
                  - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${Geography}.${Model}
                  - !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/${Model}  # In any region of the profile.
                  - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:project/default
              - Effect: Allow
                Action:  # A transaction has no action of its own: it needs those of its parts.
                  - dynamodb:DeleteItem
                  - dynamodb:GetItem
                  - dynamodb:PutItem
                  - dynamodb:Query
                  - dynamodb:UpdateItem
                Resource: !GetAtt Sessions.Arn
              - Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
                Resource: !GetAtt Rows.Arn
              - Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt Logs.Arn

  Worker:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: dist/  # build.sh fills it.
      Handler: app.handler
      Runtime: python3.14
      Architectures: [arm64]
      MemorySize: 1024
      Timeout: 300
      Role: !GetAtt WorkerRole.Arn
      LoggingConfig:
        LogGroup: !Ref Logs
      Environment:
        Variables:
          CONVERSE_LOOP_MODEL: !Sub ${Geography}.${Model}
          SESSIONS_TABLE: !Ref Sessions
      Events:
        Rows:
          Type: SQS
          Properties:
            Queue: !GetAtt Rows.Arn
            BatchSize: 10
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig:
              MaximumConcurrency: !Ref Workers

Outputs:
  Queue:
    Description: For the --queue option of send and collect.
    Value: !Ref Rows
  Table:
    Description: For the --table option of send and collect.
    Value: !Ref Sessions
  DeadLetterQueue:
    Description: Rows that were delivered five times without success.
    Value: !Ref DeadRows
