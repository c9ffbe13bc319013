package com.epam.digital.data.platform.storage.form.model;

import org.springframework.data.annotation.Id;
import org.springframework.data.redis.connection.RedisStandaloneConfiguration;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.RedisHash;
import org.springframework.data.redis.core.RedisKeyValueAdapter;
import org.springframework.data.redis.core.RedisKeyValueTemplate;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.mapping.RedisMappingContext;

/** Writes or reads forms through real Spring Data Redis: PORT PASSWORD (write ID | read). */
public class SpringForms {
  public static void main(String[] args) throws Exception {
    var server = new RedisStandaloneConfiguration("127.0.0.1", Integer.parseInt(args[0]));
    server.setPassword(args[1]);
    var connections = new LettuceConnectionFactory(server);
    connections.afterPropertiesSet();
    var redis = new StringRedisTemplate(connections);
    var mapping = new RedisMappingContext();
    var adapter = new RedisKeyValueAdapter(redis, mapping);
    var forms = new RedisKeyValueTemplate(adapter, mapping);

    if (args[2].equals("write")) {
      for (var task : new String[] {"indexed", "unindexed"}) {
        var form = new FormDataRedis();
        form.id = "process/" + args[3] + "/task/" + task;
        form.data = "{}";
        form.accessToken = "token";
        forms.insert(form);
      }
      redis.opsForSet().add(
          "bpm-form-submissions:process-instance-id:" + args[3],
          "bpm-form-submissions:process/" + args[3] + "/task/indexed");
    } else {
      for (var form : forms.findAll(FormDataRedis.class)) {
        System.out.println(String.join("\t", "FORM", form.id, form.data, form.accessToken, form.signature));
      }
    }
    System.exit(0);
  }
}

@RedisHash("bpm-form-submissions")
class FormDataRedis {
  @Id String id;
  String data;
  String accessToken;
  String signature;
}
