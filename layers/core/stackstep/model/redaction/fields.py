"""Where users' values stand in replies and in templates."""

VALUE_FIELDS = frozenset(
    [
        *("output_value", "attributes", "properties", "resource_properties", "runtime_properties", "metadata"),
        *("input_values", "output_values", "data", "expected", "actual", "old", "new"),
    ]
)
"""The fields of the API's replies that hold users' values. Any other text in a reply is a name or a message of ours."""

USER_DATA_KEYS = frozenset(
    ["user_data", "userdata", "UserData", "config", "configs", "cloud_config", "personality", "admin_pass"]
)
"""The properties that hold what a server is given to run or to log in with."""
