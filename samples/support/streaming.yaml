AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: The support assistant with its page, streamed through a REST API. Run build.sh first.

Parameters:
  Geography:
    Type: String
    Default: us
    Description: The prefix of the inference profile that serves this region, such as us or eu.
  Model:
    Type: String
    Default: anthropic.claude-sonnet-5-5
    Description: The foundation model's id, without that prefix.

Resources:
  Assistant:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: dist
      Handler: run.sh
      Runtime: python3.14
      Architectures: [arm64]
      MemorySize: 1024
      Timeout: 300
      Layers:
        # AWS's Lambda Web Adapter. Python's own runtime cannot stream.
        - !Sub arn:${AWS::Partition}:lambda:${AWS::Region}:753240598075:layer:LambdaAdapterLayerArm64:27
      Environment:
        Variables:
          AWS_LAMBDA_EXEC_WRAPPER: /opt/bootstrap
          AWS_LWA_INVOKE_MODE: response_stream
          AWS_LWA_PORT: "8080"
          AWS_LWA_READINESS_CHECK_PATH: /ping
          CLIENT_ID: !Ref Client
          CONVERSE_LOOP_MODEL: !Sub ${Geography}.${Model}
          ORDERS_TABLE: !Ref Orders
          SESSIONS_TABLE: !Ref Sessions
      Policies:
        - Version: "2012-10-17"
          Statement:
            - Sid: Sessions
              Effect: Allow
              Action:
                - dynamodb:DeleteItem
                - dynamodb:GetItem
                - dynamodb:PutItem
                - dynamodb:Query
                - dynamodb:UpdateItem
              Resource: !GetAtt Sessions.Arn
            - Sid: Orders
              Effect: Allow
              Action: [dynamodb:GetItem, dynamodb:UpdateItem]
              Resource: !GetAtt Orders.Arn
            - Sid: ProfileAndProject
              Effect: Allow
              Action: [bedrock:InvokeModel, bedrock:InvokeModelWithResponseStream]
              Resource:
                - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${Geography}.${Model}
                - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:project/default
            # The profile picks the region, so the model is allowed in any, but only through the profile.
            - Sid: ModelBehindProfile
              Effect: Allow
              Action: [bedrock:InvokeModel, bedrock:InvokeModelWithResponseStream]
              Resource: !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/${Model}
              Condition:
                StringEquals:
                  bedrock:InferenceProfileArn: !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${Geography}.${Model}

  # An HTTP API cannot stream. The page and its sign-in are open, and all else needs a user's ID token.
  Api:
    Type: AWS::Serverless::Api
    Properties:
      StageName: live
      OpenApiVersion: "3.0.1"
      EndpointConfiguration: {Type: REGIONAL}
      MethodSettings:
        - {HttpMethod: "*", ResourcePath: "/*", ThrottlingBurstLimit: 20, ThrottlingRateLimit: 10}
      DefinitionBody:
        openapi: "3.0.1"
        info: {title: !Ref AWS::StackName, version: "1"}
        components:
          securitySchemes:
            SignedIn:
              type: apiKey
              name: Authorization
              in: header
              x-amazon-apigateway-authtype: cognito_user_pools
              x-amazon-apigateway-authorizer:
                type: cognito_user_pools
                providerARNs: [!GetAtt Users.Arn]
        paths:
          /page/{file}:
            get:
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: STREAM
                timeoutInMillis: 300000
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${Assistant.Arn}/response-streaming-invocations
          /sign-in:
            post:
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: STREAM
                timeoutInMillis: 300000
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${Assistant.Arn}/response-streaming-invocations
          /:
            get:
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: STREAM
                timeoutInMillis: 300000
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${Assistant.Arn}/response-streaming-invocations
            post:
              security: [{SignedIn: []}]
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: STREAM
                timeoutInMillis: 300000
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${Assistant.Arn}/response-streaming-invocations
          /{proxy+}:
            x-amazon-apigateway-any-method:
              security: [{SignedIn: []}]
              x-amazon-apigateway-integration:
                type: aws_proxy
                httpMethod: POST
                responseTransferMode: STREAM
                timeoutInMillis: 300000
                uri: !Sub arn:${AWS::Partition}:apigateway:${AWS::Region}:lambda:path/2021-11-15/functions/${Assistant.Arn}/response-streaming-invocations

  ApiMayInvoke:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref Assistant
      Principal: apigateway.amazonaws.com
      SourceArn: !Sub arn:${AWS::Partition}:execute-api:${AWS::Region}:${AWS::AccountId}:${Api}/*

  Users:
    Type: AWS::Cognito::UserPool
    Properties:
      AdminCreateUserConfig:
        AllowAdminCreateUserOnly: true

  Client:
    Type: AWS::Cognito::UserPoolClient
    Properties:
      UserPoolId: !Ref Users
      ExplicitAuthFlows: [ALLOW_USER_PASSWORD_AUTH, ALLOW_REFRESH_TOKEN_AUTH]
      PreventUserExistenceErrors: ENABLED

  Staff:
    Type: AWS::Cognito::UserPoolGroup
    Properties:
      UserPoolId: !Ref Users
      GroupName: staff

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

  Orders:
    Type: AWS::DynamoDB::Table
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: customer, AttributeType: S}
        - {AttributeName: order_id, AttributeType: S}
      KeySchema:
        - {AttributeName: customer, KeyType: HASH}
        - {AttributeName: order_id, KeyType: RANGE}

Outputs:
  Page:
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/live/
  UserPoolId:
    Value: !Ref Users
  ClientId:
    Value: !Ref Client
  OrdersTable:
    Description: An order has a customer (the user's sub), an order_id, a product and a total.
    Value: !Ref Orders
