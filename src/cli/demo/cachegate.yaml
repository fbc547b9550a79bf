origins:
  shop:
    url: sqlite:shop.db
    follow: true
resp: {listen: "127.0.0.1:6380"}
http: {listen: "127.0.0.1:8080"}
