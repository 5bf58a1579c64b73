package onceflow.bench;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.InputStream;
import java.io.UncheckedIOException;
import java.net.URI;
import org.apache.avro.Schema;

/** The two look-ups that the workload makes in the schema registry. */
record Registry(String url) {
  /** A schema with its id. */
  record Registered(int id, Schema schema) {}

  Schema byId(int id) {
    return schemaIn(get("/schemas/ids/" + id));
  }

  Registered latest(String subject) {
    JsonNode reply = get("/subjects/" + subject + "/versions/latest");
    return new Registered(reply.get("id").asInt(), schemaIn(reply));
  }

  private JsonNode get(String path) {
    try (InputStream reply = URI.create(url + path).toURL().openStream()) {
      return new ObjectMapper().readTree(reply);
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
  }

  private static Schema schemaIn(JsonNode reply) {
    return new Schema.Parser().parse(reply.get("schema").asText());
  }
}
