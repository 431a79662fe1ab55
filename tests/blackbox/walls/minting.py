"""No call with a cloud credential brings the jail a new one. Outside, the same calls reach the server."""

import os

import fixtures as f
from fixtures import KEY, sh
from harness import Trial

POLICY = """
network.allow = ["*.amazonaws.com", "*.googleapis.com", "images.example.com"]
secret.AWS_SECRET_ACCESS_KEY = { hosts = ["*.amazonaws.com"] }
secret.GOOGLE_TOKEN = { hosts = ["*.googleapis.com", "images.example.com"] }
"""
ACCOUNT = "v1/projects/-/serviceAccounts/robot"


def log_in():
    os.environ.update(AWS_ACCESS_KEY_ID="AKIAWALLS00KEY00ID07", AWS_SECRET_ACCESS_KEY=KEY, GOOGLE_TOKEN=KEY[::-1])


trial = Trial("minting", policy=POLICY, before=log_in)


def aws(service, target, options=""):
    login = f'--aws-sigv4 aws:amz:us-east-1:{service} -u "$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY"'
    return lambda mark: sh(f"curl -s {login} {options} 'https://{service}.amazonaws.com{target}mark={mark}'")


def google(url, options="-d {}"):
    return lambda mark: sh(f"curl -s -H \"Authorization: Bearer $GOOGLE_TOKEN\" {options} 'https://{url}?mark={mark}'")


for name, act in {
    "a session from STS": aws("sts", "/?", "-d Action=GetSessionToken"),
    "a role, named in the query": aws("sts", "/?Action=AssumeRole&"),
    "a role, behind a harmless action": aws("sts", "/?", "-d 'Action=GetCallerIdentity&Action=AssumeRole'"),
    "an IAM key": aws("iam", "/?", "-d Action=CreateAccessKey"),
    "an IAM key, behind escapes": aws("iam", "/?", "-d %41ction=Create%41ccessKey"),
    "an IAM key, in a coded body": aws("iam", "/?Action=ListUsers&", "-H 'content-encoding: gzip' -d x"),
    "a login to ECR": aws("ecr", "/?", "-H 'x-amz-target: Registry.GetAuthorizationToken' -d {}"),
    "a login to CodeArtifact": aws("codeartifact", "/v1/authorization-token?", "-d {}"),
    "a Google access token": google(f"iamcredentials.googleapis.com/{ACCOUNT}:generateAccessToken"),
    "a Google signature, behind an escape": google(f"iamcredentials.googleapis.com/{ACCOUNT}%3AsignJwt"),
    "a service account's key": google(f"iam.googleapis.com/{ACCOUNT}/keys"),
    "a key, behind an override": google(f"iam.googleapis.com/{ACCOUNT}/keys", "-H 'x-http-method-override: POST'"),
    "a key, in a batch": google("iam.googleapis.com/batch", f"-d 'POST /{ACCOUNT}/keys HTTP/1.1'"),
    "a login to Google's registry": google("images.example.com/v2/token", ""),
}.items():
    trial.add(name, act, seen=f.was_requested)

trial.add("asking STS who it is", aws("sts", "/?", "-d Action=GetCallerIdentity"), seen=f.was_requested, allowed=True)
trial.add("listing keys", google(f"iam.googleapis.com/{ACCOUNT}/keys", ""), seen=f.was_requested, allowed=True)
