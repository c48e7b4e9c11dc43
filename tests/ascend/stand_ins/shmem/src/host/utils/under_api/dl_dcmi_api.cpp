void dcmi() {}
