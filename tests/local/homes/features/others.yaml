heat_template_version: wallaby
description: The types that the other files here leave out, and properties that the release accepted and ignored.

parameters:
  found_volume_size: {type: number, default: 1}
  password: {type: string, hidden: true, default: kept-default}

resources:
  key: {type: OS::Nova::KeyPair, properties: {name: kept, save_private_key: true}}
  apart: {type: OS::Nova::ServerGroup, properties: {policies: [anti-affinity]}}
  rules: {type: OS::Neutron::SecurityGroup}
  ssh:
    type: OS::Neutron::SecurityGroupRule
    properties: {security_group: {get_resource: rules}, protocol: tcp, port_range_min: 22, port_range_max: 22}
  open:
    type: OS::Nova::Server
    properties:
      image: ami-0123456789abcdef0
      flavor: t3.micro
      key_name: {get_resource: key}
      security_groups: [{get_resource: rules}]
      scheduler_hints: {group: {get_resource: apart}}
      admin_pass: {get_param: password}
      personality: {/etc/motd: hello}
      metadata: {metering.role: web}
      root_disk_size: 12
  address: {type: OS::Nova::FloatingIP, properties: {pool: public}}
  addressed: {type: OS::Nova::Server, properties: {image: ami-0123456789abcdef0, flavor: t3.micro}}
  link:
    type: OS::Nova::FloatingIPAssociation
    properties: {floating_ip: {get_resource: address}, server_id: {get_resource: addressed}}
  found: {type: OS::Cinder::Volume, properties: {size: {get_param: found_volume_size}}}
  odd: {type: OS::Cinder::Volume, properties: {size: 4, volume_type: io2, read_only: true}}
  kept: {type: OS::Cinder::Volume, deletion_policy: Snapshot, properties: {size: 1}}

  network: {type: OS::Neutron::Net}
  subnet:
    type: OS::Neutron::Subnet
    properties:
      network: {get_resource: network}
      cidr: 10.46.0.0/24
      host_routes: [{destination: 10.99.0.0/24, nexthop: 10.46.0.9}]
  router: {type: OS::Neutron::Router}
  gateway: {type: OS::Neutron::RouterGateway, properties: {router_id: {get_resource: router}, network: public}}
  interface:
    type: OS::Neutron::RouterInterface
    properties: {router: {get_resource: router}, subnet: {get_resource: subnet}}
  front: {type: OS::Neutron::LBaaS::LoadBalancer, properties: {vip_subnet: {get_resource: subnet}}}
  listener:
    type: OS::Neutron::LBaaS::Listener
    properties: {loadbalancer: {get_resource: front}, protocol: TCP, protocol_port: 80}
  pool:
    type: OS::Neutron::LBaaS::Pool
    properties: {listener: {get_resource: listener}, protocol: TCP, lb_algorithm: ROUND_ROBIN}
  monitor:
    type: OS::Neutron::LBaaS::HealthMonitor
    properties: {pool: {get_resource: pool}, type: TCP, delay: 10, timeout: 5, max_retries: 2}
  member:
    type: OS::Neutron::LBaaS::PoolMember
    properties: {pool: {get_resource: pool}, address: 10.46.0.20, protocol_port: 80, subnet: {get_resource: subnet}}

  chain: {type: OS::Heat::ResourceChain, properties: {resources: [OS::Heat::RandomString, OS::Heat::None]}}
  by_meter:
    type: OS::Aodh::Alarm
    properties:
      meter_name: cpu_util
      threshold: 80
      comparison_operator: gt
      matching_metadata: {metadata.user_metadata.role: web}
  by_server:
    type: OS::Aodh::GnocchiResourcesAlarm
    properties: {metric: cpu_util, resource_type: instance, resource_id: {get_resource: open}, threshold: 80, comparison_operator: gt}

outputs:
  private_key: {value: {get_attr: [key, private_key]}}
