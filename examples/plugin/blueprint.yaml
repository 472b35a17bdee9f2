tosca_definitions_version: cloudify_dsl_1_5
description: A token, made by the plugin in the folder beside this file.

imports:
  - cloudify/types/types.yaml
  - plugin:tokens-plugin?version= >=1.0

labels:
  team: {values: [payments]}

node_templates:
  token:
    type: example.nodes.Token

outputs:
  secret: {value: {get_attribute: [token, secret]}}
