// Asks a model whether to run a fan, shown by the LED, for a TMP36 sensor on A0.
// On the other end of the cable: pipit serve --serial /dev/ttyACM0
#include <Arduino.h>
#include <pipit.h>

const unsigned long PERIOD_MS = 10000;

char buffer[128];
pipit agent;
unsigned long asked;

void put(uint8_t byte) { Serial.write(byte); }

// Each job replaces the last, so a lost line or an absent agent costs one period.
void ask() {
  long celsius = (analogRead(A0) * 5000L / 1024 - 500) / 10;
  pipit_begin(&agent);
  pipit_text(&agent, "prompt", "The room is at ");
  pipit_more_number(&agent, celsius);
  pipit_more(&agent, " °C. Should the fan be on or off?");
  pipit_json(&agent, "constraint", "{\"choice\":[\"on\",\"off\"]}");
  pipit_end(&agent);
  asked = millis();
}

void setup() {
  pinMode(LED_BUILTIN, OUTPUT);
  Serial.begin(115200);
  pipit_init(&agent, buffer, sizeof buffer, put);
  ask();
}

void loop() {
  while (Serial.available()) {
    if (pipit_feed(&agent, Serial.read()) == PIPIT_DONE) {
      digitalWrite(LED_BUILTIN, strcmp(agent.text, "on") == 0);
    }
  }
  if (millis() - asked >= PERIOD_MS) ask();
}
