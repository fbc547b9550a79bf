// Reads products through cachegate and invalidates the first: go run . KEY...
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"time"

	pb "cachegate/v1"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	deadline     = 5 * time.Second
	firstPause   = 500 * time.Millisecond
	longestPause = 8 * time.Second
)

func withTokenAndDeadline(ctx context.Context, method string, request, reply interface{},
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(ctx, deadline)
	defer cancel()
	ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+os.Getenv("CACHEGATE_TOKEN"))
	return invoke(ctx, method, request, reply, conn, options...)
}

func describe(answer *pb.GetResponse) string {
	if !answer.Found {
		return "absent"
	}
	// Decoded into a map, the id would become a float64 and lose digits.
	var row struct {
		ID   int64
		Name string
	}
	check(json.Unmarshal([]byte(answer.Json), &row))
	return fmt.Sprintf("%d %s", row.ID, row.Name)
}

// Call invalidate after the commit. If it fails in the end, readers may get the old row until its ttl.
func invalidate(ctx context.Context, cache pb.CacheServiceClient, key string) error {
	for pause := firstPause; ; pause *= 2 {
		_, err := cache.Invalidate(ctx, &pb.InvalidateRequest{Namespace: "product", Keys: []string{key}})
		if code := status.Code(err); pause > longestPause || ctx.Err() != nil || code != codes.Unavailable && code != codes.DeadlineExceeded {
			return err
		}
		log.Printf("retrying: %v", err)
		time.Sleep(pause)
	}
}

func main() {
	address, keys := os.Getenv("CACHEGATE_ADDR"), os.Args[1:]
	if address == "" {
		address = "127.0.0.1:50051"
	}
	if len(keys) == 0 {
		keys = []string{"1"}
	}
	serviceConfig, err := os.ReadFile("../service-config.json") // Round-robin and retries.
	check(err)
	conn, err := grpc.Dial("dns:///"+address, grpc.WithInsecure(),
		grpc.WithDefaultServiceConfig(string(serviceConfig)), grpc.WithUnaryInterceptor(withTokenAndDeadline))
	check(err)
	defer conn.Close()
	cache, ctx := pb.NewCacheServiceClient(conn), context.Background()

	answer, err := cache.Get(ctx, &pb.GetRequest{Namespace: "product", Key: keys[0]})
	check(err)
	fmt.Println("get:", describe(answer))

	batch, err := cache.BatchGet(ctx, &pb.BatchGetRequest{Namespace: "product", Keys: keys})
	check(err)
	for _, answer := range batch.Results {
		fmt.Println("batch:", describe(answer))
	}

	check(invalidate(ctx, cache, keys[0]))
	fmt.Println("invalidated:", keys[0])
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
