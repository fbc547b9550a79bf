import com.google.gson.Gson;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import com.google.gson.reflect.TypeToken;
import io.cachegate.v1.BatchGetRequest;
import io.cachegate.v1.CacheServiceGrpc;
import io.cachegate.v1.CacheServiceGrpc.CacheServiceBlockingStub;
import io.cachegate.v1.GetRequest;
import io.cachegate.v1.GetResponse;
import io.cachegate.v1.InvalidateRequest;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.Status;
import io.grpc.StatusRuntimeException;
import io.grpc.stub.MetadataUtils;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;

/** Reads products through cachegate and invalidates the first: java Client KEY... */
public final class Client {
  private static final long FIRST_PAUSE_MS = 500;
  private static final long LONGEST_PAUSE_MS = 8000;

  private final CacheServiceBlockingStub stub;

  private Client(ManagedChannel channel, String token) {
    var headers = new Metadata();
    var authorization = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
    headers.put(authorization, "Bearer " + token);
    stub = CacheServiceGrpc.newBlockingStub(channel)
        .withInterceptors(MetadataUtils.newAttachHeadersInterceptor(headers));
  }

  /** A deadline runs from when it is set, so each call needs its own. */
  private CacheServiceBlockingStub cache() {
    return stub.withDeadlineAfter(5, TimeUnit.SECONDS);
  }

  private static String describe(GetResponse answer) {
    if (!answer.getFound()) {
      return "absent";
    }
    // Read into a Map, the id would become a Double and lose digits.
    JsonObject row = JsonParser.parseString(answer.getJson()).getAsJsonObject();
    return row.get("id").getAsBigInteger() + " " + row.get("name").getAsString();
  }

  /** Call it after the commit. If it fails, readers may get the old row until its ttl. */
  private void invalidate(String key) throws InterruptedException {
    var request = InvalidateRequest.newBuilder().setNamespace("product").addKeys(key).build();
    for (long pause = FIRST_PAUSE_MS; ; pause *= 2) {
      try {
        cache().invalidate(request);
        return;
      } catch (StatusRuntimeException error) {
        Status.Code code = error.getStatus().getCode();
        boolean mayPass = code == Status.Code.UNAVAILABLE || code == Status.Code.DEADLINE_EXCEEDED;
        if (!mayPass || pause > LONGEST_PAUSE_MS) {
          throw error;
        }
        System.err.println("retrying: " + error.getMessage());
        Thread.sleep(pause);
      }
    }
  }

  private void run(List<String> keys) throws InterruptedException {
    var get = GetRequest.newBuilder().setNamespace("product").setKey(keys.get(0)).build();
    System.out.println("get: " + describe(cache().get(get)));

    var batch = BatchGetRequest.newBuilder().setNamespace("product").addAllKeys(keys).build();
    for (GetResponse answer : cache().batchGet(batch).getResultsList()) {
      System.out.println("batch: " + describe(answer));
    }

    invalidate(keys.get(0));
    System.out.println("invalidated: " + keys.get(0));
  }

  /** Takes the address and the token from the environment. */
  public static void main(String[] keys) throws IOException, InterruptedException {
    Map<String, Object> roundRobinAndRetries = new Gson().fromJson(
        Files.readString(Path.of("../service-config.json")),
        new TypeToken<Map<String, Object>>() {}.getType());
    String address = System.getenv().getOrDefault("CACHEGATE_ADDR", "127.0.0.1:50051");
    ManagedChannel channel = ManagedChannelBuilder.forTarget("dns:///" + address)
        .defaultServiceConfig(roundRobinAndRetries)
        .enableRetry()
        .usePlaintext()
        .build();
    try {
      new Client(channel, System.getenv().getOrDefault("CACHEGATE_TOKEN", ""))
          .run(keys.length > 0 ? List.of(keys) : List.of("1"));
    } finally {
      channel.shutdownNow();
    }
  }
}
