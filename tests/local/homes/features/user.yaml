tosca_definitions_version: cloudify_dsl_1_5
imports: [cloudify/types/types.yaml, "plugin:kept-plugin"]
labels: {team: {values: [payments]}}
node_templates:
  thing: {type: kept.Thing}
  password: {type: cloudify.nodes.PasswordSecret, properties: {length: 20, symbols: -1}}
  shared: {type: cloudify.nodes.SharedResource, properties: {resource_config: {deployment: {id: parts-web}}}}
  queue: {type: "AWS::SQS::Queue"}
outputs:
  password: {value: {get_attribute: [password, password]}}
  url: {value: {get_attribute: [shared, capabilities, url]}}
