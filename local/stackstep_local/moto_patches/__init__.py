"""Everything that reaches into moto. Most of these seams are private, which is why moto's version is pinned."""

import os

# Both are read when moto is imported.
os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"
os.environ["MOTO_ACCOUNT_ID"] = "123456789012"
