// See test_redis_clients.py.
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/gomodule/redigo/redis"
)

// plain turns a reply, or the error in its place, into what JSON can show.
func plain(reply interface{}, err error) interface{} {
	if err != nil {
		return err.Error()
	}
	switch value := reply.(type) {
	case []byte:
		return string(value)
	case []interface{}:
		for index, element := range value {
			value[index] = plain(element, nil)
		}
	}
	return reply
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	cache, err := redis.DialURL(os.Args[1])
	check(err)
	defer cache.Close()
	transaction := func() (interface{}, error) {
		check(cache.Send("MULTI"))
		check(cache.Send("GET", "product:2"))
		check(cache.Send("EXISTS", "product:404"))
		return cache.Do("EXEC")
	}
	check(json.NewEncoder(os.Stdout).Encode([]interface{}{
		plain(cache.Do("GET", "product:1")),
		plain(cache.Do("MGET", "product:2", "product:404")),
		plain(transaction()),
		plain(cache.Do("DEL", "product:1")),
		plain(cache.Do("SET", "product:1", "x")),
		plain(cache.Do("CACHEGATE.FLUSH", "product")),
	}))
}
