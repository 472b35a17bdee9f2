heat_template_version: wallaby

description: A small web server that follows its stack's life, with a script for each action.

parameters:
  image: {type: string, default: Debian 12}
  flavor: {type: string, default: t3.micro}
  address:
    type: string
    default: 127.0.0.1
    description: Where it listens. To be reached on EC2, use 0.0.0.0, and add a security group and a floating address.
  port: {type: number, default: 8080}
  greeting: {type: string, default: Hello from Stackstep}

resources:
  server:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      user_data_format: SOFTWARE_CONFIG

  site:
    type: OS::Heat::SoftwareComponent
    properties:
      inputs: [{name: address}, {name: port, type: Number}, {name: greeting}]
      outputs: [{name: url}]
      configs:
        - {actions: [CREATE, UPDATE, RESUME], tool: script, config: {get_file: serve.sh}}
        - {actions: [SUSPEND], tool: script, config: kill "$(cat pid)" && rm pid}
        - {actions: [DELETE], tool: script, config: 'if [ -e pid ]; then kill "$(cat pid)"; fi; rm -rf site pid'}
        - {actions: [show_visits], tool: script, config: grep -c GET access.log}

  deployment:
    type: OS::Heat::SoftwareDeployment
    properties:
      server: {get_resource: server}
      config: {get_resource: site}
      input_values:
        address: {get_param: address}
        port: {get_param: port}
        greeting: {get_param: greeting}

outputs:
  url:
    description: As the server itself reaches it.
    value: {get_attr: [deployment, url]}
  address:
    description: Its private address, unless it has a floating one or is on a public network.
    value: {get_attr: [server, accessIPv4]}
