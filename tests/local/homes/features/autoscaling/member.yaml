heat_template_version: wallaby
description: One web server, and its place in the load balancer's pool.

parameters:
  image: {type: string}
  flavor: {type: string}
  network: {type: string}
  rules: {type: string}
  pool: {type: string}
  group: {type: string, description: What the alarms know the group's servers by.}

resources:
  machine:
    type: OS::Nova::Server
    properties:
      image: {get_param: image}
      flavor: {get_param: flavor}
      networks: [{network: {get_param: network}}]
      security_groups: [{get_param: rules}]
      metadata: {metering.server_group: {get_param: group}}
  in_pool:
    type: OS::Octavia::PoolMember
    properties:
      pool: {get_param: pool}
      address: {get_attr: [machine, first_address]}
      protocol_port: 8000

outputs:
  address: {value: {get_attr: [machine, first_address]}}
