apiVersion: v2
name: shop-config
description: A ConfigMapSet for each service of a shop
version: 1.0.0
