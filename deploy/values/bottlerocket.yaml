# Bottlerocket's SELinux policy lets only super_t reach D-Bus and manage services.
seLinuxOptions:
  user: system_u
  role: system_r
  type: super_t
  level: s0
