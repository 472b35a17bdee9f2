plugins:
  tokens:
    executor: central_deployment_agent
    package_name: tokens-plugin
    package_version: 1.0.0

node_types:
  example.nodes.Token:
    derived_from: cloudify.nodes.Root
    properties:
      bytes: {type: integer, default: 16}
    interfaces:
      cloudify.interfaces.lifecycle:
        create: tokens.token_tasks.create
        delete: tokens.token_tasks.delete
