#!/bin/sh
# Signals, then prints the file that each job names. It needs only curl 7.75 or later, which signs AWS's requests.
set -eu
region=$(echo "__QUEUE_ARN__" | cut -d: -f4)

field() { sed -n "s/.*\"$1\" *: *\"\([^\"]*\)\".*/\1/p"; }

# As in AWS's own tools, keys in the environment come before those of the machine's role.
keys() {
    if [ -n "${AWS_ACCESS_KEY_ID:-}" ]; then
        echo "user = \"$AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY\""
    elif [ "${AWS_EC2_METADATA_DISABLED:-}" != true ]; then
        metadata=http://169.254.169.254/latest
        token="X-aws-ec2-metadata-token: $(curl -fsS -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' $metadata/api/token)"
        role=$(curl -fsS -H "$token" $metadata/meta-data/iam/security-credentials/)
        found=$(curl -fsS -H "$token" "$metadata/meta-data/iam/security-credentials/$role")
        echo "user = \"$(echo "$found" | field AccessKeyId):$(echo "$found" | field SecretAccessKey)\""
        echo "header = \"X-Amz-Security-Token: $(echo "$found" | field Token)\""
    fi
}

call() { # SERVICE PATH [CURL'S OPTIONS]
    service=$1 path=$2
    shift 2
    keys | curl -fsS --config - --aws-sigv4 "aws:amz:$region:$service" "$@" \
        "${AWS_ENDPOINT_URL:-https://$service.$region.amazonaws.com}/$path"
}

queue() { # ACTION FIELDS
    call sqs "" -H "X-Amz-Target: AmazonSQS.$1" -H "Content-Type: application/x-amz-json-1.0" \
        -d "{\"QueueUrl\": \"__QUEUE_URL__\", $2}"
}

__SIGNAL__ --data-binary '{"status": "SUCCESS"}'

while :; do
    job=$(queue ReceiveMessage '"WaitTimeSeconds": 20') || { sleep 5; continue; }
    name=$(echo "$job" | field Body | tr -cd 'A-Za-z0-9._-')
    if [ -n "$name" ] && content=$(call s3 "__BUCKET__/$name" -H "X-Amz-Content-Sha256: UNSIGNED-PAYLOAD"); then
        echo "$name holds: $content"
        queue DeleteMessage "\"ReceiptHandle\": \"$(echo "$job" | field ReceiptHandle)\"" > /dev/null || true
    fi
done
