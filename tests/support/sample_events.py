"""What each function answers to its file in events/."""

SAMPLE_ANSWERS = {
    "api": '"statusCode": 200',
    "background": '"served": false',
    "signals": '"statusCode": 403',
    "authorizer": '"errorMessage": "Unauthorized"',
    "engine": '"phase": "refused"',
    "notifier": '"batchItemFailures": []',
    "runner": '"jobs": 0',
}
