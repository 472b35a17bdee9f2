heat_template_version: wallaby
description: >
  Web servers behind a load balancer, and a database on another network behind the same router.
  Only the load balancer can be reached from the internet. The servers run nothing.

parameters:
  image: {type: string, default: "resolve:ssm:/aws/service/debian/release/12/latest/amd64"}
  flavor: {type: string, default: t3.micro}
  web_servers: {type: number, default: 2}

resources:
  gateway:
    type: OS::Neutron::Router
    properties:
      external_gateway_info: {network: public}

  web_network: {type: OS::Neutron::Net}
  web_subnet:
    type: OS::Neutron::Subnet
    properties:
      network: {get_resource: web_network}
      cidr: 10.44.0.0/24
      allocation_pools: [{start: 10.44.0.100, end: 10.44.0.199}]
  web_route:
    type: OS::Neutron::RouterInterface
    properties: {router: {get_resource: gateway}, subnet: {get_resource: web_subnet}}

  data_network: {type: OS::Neutron::Net}
  data_subnet:
    type: OS::Neutron::Subnet
    properties: {network: {get_resource: data_network}, cidr: 192.168.44.0/24}
  data_route:
    type: OS::Neutron::RouterInterface
    properties: {router: {get_resource: gateway}, subnet: {get_resource: data_subnet}}

  web_rules:
    type: OS::Neutron::SecurityGroup
    properties:
      rules: [{protocol: tcp, port_range_min: 8000, port_range_max: 8000}]
  data_rules:
    type: OS::Neutron::SecurityGroup
    properties:
      rules: [{protocol: tcp, port_range_min: 3306, port_range_max: 3306, remote_group_id: {get_resource: web_rules}}]

  system_disk:
    type: OS::Cinder::Volume
    properties: {image: {get_param: image}, size: 12}
  database:
    type: OS::Nova::Server
    properties:
      flavor: {get_param: flavor}
      block_device_mapping: [{device_name: vda, volume_id: {get_resource: system_disk}}]
      networks: [{network: {get_resource: data_network}, fixed_ip: 192.168.44.33}]
      security_groups: [{get_resource: data_rules}]

  front:
    type: OS::Octavia::LoadBalancer
    properties: {vip_subnet: {get_resource: web_subnet}}
  front_address:
    type: OS::Neutron::FloatingIP
    properties: {floating_network: public, port_id: {get_attr: [front, vip_port_id]}}
  http:
    type: OS::Octavia::Listener
    properties: {loadbalancer: {get_resource: front}, protocol: HTTP, protocol_port: 80}
  web_pool:
    type: OS::Octavia::Pool
    properties: {listener: {get_resource: http}, protocol: HTTP, lb_algorithm: ROUND_ROBIN}
  web_check:
    type: OS::Octavia::HealthMonitor
    properties: {pool: {get_resource: web_pool}, type: HTTP, delay: 10, timeout: 5, max_retries: 2}

  web:
    type: OS::Heat::ResourceGroup
    properties:
      count: {get_param: web_servers}
      resource_def:
        type: member.yaml
        properties:
          image: {get_param: image}
          flavor: {get_param: flavor}
          network: {get_resource: web_network}
          rules: {get_resource: web_rules}
          pool: {get_resource: web_pool}

outputs:
  address: {value: {get_attr: [front_address, floating_ip_address]}}
  web_addresses: {value: {get_attr: [web, address]}}
