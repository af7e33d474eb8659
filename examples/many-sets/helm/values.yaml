url: https://git.example.com/team/config.git
# The folder of overlays, and the branch that the sets follow.
environment: staging
branch: main

# To add a service, add its line.
services:
  - accounts
  - cart
  - catalog
  - checkout
  - email
  - inventory
  - payments
  - reviews
  - search
  - shipping
