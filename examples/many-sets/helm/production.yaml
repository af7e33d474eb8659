environment: production
branch: production
