AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: A support assistant with an order lookup and a refund that staff approve. Run build.sh first.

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
      Handler: app.handler
      Runtime: python3.14
      Architectures: [arm64]
      MemorySize: 1024
      Timeout: 30
      Environment:
        Variables:
          CONVERSE_LOOP_MODEL: !Sub ${Geography}.${Model}
          ORDERS_TABLE: !Ref Orders
          SESSIONS_TABLE: !Ref Sessions
      Events:
        Chat:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: POST, Path: "/chat"}
        Sessions:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: GET, Path: "/chat/sessions"}
        Session:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: ANY, Path: "/chat/sessions/{id}"}
        Stop:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: POST, Path: "/chat/sessions/{id}/stop"}
        Pending:
          Type: HttpApi
          Properties: {ApiId: !Ref Api, Method: GET, Path: "/chat/pending"}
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
              Action: [bedrock:InvokeModel]
              Resource:
                - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${Geography}.${Model}
                - !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:project/default
            # The profile picks the region, so the model is allowed in any, but only through the profile.
            - Sid: ModelBehindProfile
              Effect: Allow
              Action: [bedrock:InvokeModel]
              Resource: !Sub arn:${AWS::Partition}:bedrock:*::foundation-model/${Model}
              Condition:
                StringEquals:
                  bedrock:InferenceProfileArn: !Sub arn:${AWS::Partition}:bedrock:${AWS::Region}:${AWS::AccountId}:inference-profile/${Geography}.${Model}

  Api:
    Type: AWS::Serverless::HttpApi
    Properties:
      Auth:
        DefaultAuthorizer: SignedIn
        Authorizers:
          SignedIn:
            IdentitySource: $request.header.Authorization
            JwtConfiguration:
              issuer: !GetAtt Users.ProviderURL
              audience: [!Ref Client]
      DefaultRouteSettings:
        ThrottlingBurstLimit: 20
        ThrottlingRateLimit: 10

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
  Url:
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/chat
  UserPoolId:
    Value: !Ref Users
  ClientId:
    Value: !Ref Client
  OrdersTable:
    Description: An order has a customer (the user's sub), an order_id, a product and a total.
    Value: !Ref Orders
